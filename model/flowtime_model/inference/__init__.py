"""What serves a decision: features, graphs and the network, compiled and without torch."""
