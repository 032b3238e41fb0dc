from invopt_framework.estimation import noise
from invopt_framework.estimation.search import Search
from invopt_framework.planning.contracts import Result


def minimise_misfit(misfit):
    balance = noise.may_balance(misfit)
    search = Search(misfit, balance=balance)
    best = search.run()
    misfit = search.misfit
    if balance:
        search.misfit = misfit = misfit.replaced(weights=noise.final_weights(misfit, best))
    best = search.finish(search.improve(misfit.rescored(best)))
    return Result(best.theta)
