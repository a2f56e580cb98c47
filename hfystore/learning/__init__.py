"""What a bank can learn: its similarity, and an adapter that reads the aligned state."""
