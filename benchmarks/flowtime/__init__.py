"""How soon workflows finish under each policy, in the simulator."""
