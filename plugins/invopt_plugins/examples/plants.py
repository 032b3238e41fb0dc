"""Two plants meet a demand at the least cost."""

import pyomo.environ as pyo

model = pyo.ConcreteModel()
model.coal_cost = pyo.Param(initialize=2, mutable=True)
model.gas_price = pyo.Param(initialize=3, mutable=True)
model.demand = pyo.Param(initialize=1, mutable=True)
model.coal = pyo.Var(bounds=(0, 1.5))
model.gas = pyo.Var(bounds=(0, 1.5))
model.balance = pyo.Constraint(expr=model.coal + model.gas >= model.demand)
model.cost = pyo.Objective(expr=model.coal_cost * model.coal + model.gas_price * model.gas)
