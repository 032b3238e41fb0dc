Minimize
 cost: 2 coal + 3 gas
Subject To
 balance: coal + gas >= 1
Bounds
 0 <= coal <= 1.5
 0 <= gas <= 1.5
End
