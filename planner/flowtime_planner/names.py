"""The rules' names, for code that must not wait for the compiler."""

SLACK, HEFT, PEFT, EST, KUBE = range(5)

POOL_RULES = {"slack": SLACK, "heft": HEFT, "peft": PEFT, "est": EST}
# The GOODRL paper's baselines score an idle machine from its last finish, and not from now.
PAPER_RULES = {"paper-heft": HEFT, "paper-peft": PEFT, "paper-est": EST}
RULE_CODES = POOL_RULES | PAPER_RULES | {"kube": KUBE}

SLACK_TERMS = ("delay", "lateness", "fast_machine", "data", "price", "scarcity")

# The kinds of decision that a model may leave to `slack`, as bits.
_KINDS = ("capacities", "data", "kinds", "prices", "scarcity")
DECISION_KINDS = {name: 1 << bit for bit, name in enumerate(_KINDS)}
CAPACITIES, DATA, KINDS, PRICES, SCARCITY = DECISION_KINDS.values()
