"""What people look at. All of it is made from the log."""
