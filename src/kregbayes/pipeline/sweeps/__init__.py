"""Sweeps: launching their jobs, and the leaderboard and report that summarise them."""
