"""The rules' names, for code that must not wait for the compiler."""

SLACK, HEFT, PEFT, EST, KUBE = range(5)

POOL_RULES = {"slack": SLACK, "heft": HEFT, "peft": PEFT, "est": EST}
# The GOODRL paper's baselines score an idle machine from its last finish, and not from now.
PAPER_RULES = {"paper-heft": HEFT, "paper-peft": PEFT, "paper-est": EST}
RULE_CODES = POOL_RULES | PAPER_RULES | {"kube": KUBE}

SLACK_TERMS = ("delay", "lateness", "fast_machine", "data", "price", "scarcity")

# The sorts of decision that a model may leave to `slack`, as bits.
CAPACITIES, DATA, KINDS, PRICES, SCARCITY = (1 << bit for bit in range(5))
DECISION_KINDS = {
    "capacities": CAPACITIES,
    "data": DATA,
    "kinds": KINDS,
    "prices": PRICES,
    "scarcity": SCARCITY,
}
