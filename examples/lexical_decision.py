"""The README's picture: a DDM for the 17 people of Wagenmakers, Ratcliff, Gomez and McKoon (2008).

Usage: python examples/lexical_decision.py FILE PICTURE

FILE is the data set speed_acc of the R package rtdists, saved as a table.
"""

import sys

import choicefit as cf

if __name__ == "__main__":
    model = cf.Model("ddm", "v ~ stim_cat", "a ~ condition", responses=["nonword", "word"])
    how = {"where": "response != 'error'", "rt_range": (0.18, 3)}
    fit = cf.fit(model, sys.argv[1], participant="id", seed=1, **how)
    print(fit.verdict)
    fit.plot("distributions").savefig(sys.argv[2], dpi=80)
