"""The reformulation `kkt-slacks`."""

import attrs

import invopt_framework as invopt


@attrs.frozen
class KktSlacks:
    """The KKT conditions, with each pair between two variables that are at least zero."""

    supplies = "optimality"
    features = frozenset({"pairs"})
    capabilities = frozenset({"matrices"})

    def suits(self, task):
        program = task.model.program
        if len(program.integer) or program.unknowns_in("hessian", "matrix").any():
            return invopt.Refusal("it needs continuous variables, and no unknown in Q or A")
        return invopt.Suits()

    def encode(self, context, row):
        encoding = context.kkt.at(row.features[0]).encoding
        program = invopt.with_slacks(encoding.program)
        # The new variables come last, and are not observed.
        outputs = attrs.evolve(encoding.outputs, shape=(len(encoding.offset), program.n))
        return attrs.evolve(encoding, program=program, outputs=outputs)


@invopt.hookimpl
def invopt_reformulations():
    yield invopt.Component("kkt-slacks", KktSlacks)
