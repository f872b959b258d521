"""The cohort over the network: sum, agree and union, with the journal that lets a job resume."""
