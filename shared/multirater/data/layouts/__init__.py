"""The layouts that a data set may have, one module each. `registry` finds the cases in any of them."""
