"""What a filter that is a weighted set of members needs: their interface, and its runtime."""
