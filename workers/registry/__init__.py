"""Everything that can change while the pools run: the policy, heads, precedents and load shedding."""
