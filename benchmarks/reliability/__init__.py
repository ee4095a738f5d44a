"""What happens under failures, overload and long use."""
