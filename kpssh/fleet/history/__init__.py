"""What hosts have done and saved: their states, the savings calculation, and the records of both."""
