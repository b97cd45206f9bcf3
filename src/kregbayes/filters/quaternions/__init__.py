"""State columns that are unit quaternions, for which q and −q are the same rotation."""
