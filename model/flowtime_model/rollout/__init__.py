"""A whole trace simulated in compiled code, for learning that needs millions of decisions."""
