"""Hierarchical fits: everyone at once, with a normal population above them.

Read the modules in this order.

| Modules | Topic |
|---|---|
| `design`, `effects` | The model: each person's *position*, and the *group parameters* above them |
| `target`, `population` | Its posterior: the pooled likelihood times the population's density |
| `joint_fit`, `runs`, `checkpoint` | Running a sampler until its chains converge |
| `sampler`, `tuning` | The default sampler: its warm-up, the order of its moves, its constants |
| `starts`, `approximations` | A Gaussian approximation of each person's likelihood |
| `reparameterisation` | The partially non-centred coordinates that follow from it |
| `moves`, `marginal`, `gibbs` | The moves |
| `emulated`, `trajectories`, `limits` | The sampler for a costly likelihood with curved ridges |
| `demcmc` | The reference sampler |
| `moments`, `summary`, `identification` | What the draws say about the population |
"""
