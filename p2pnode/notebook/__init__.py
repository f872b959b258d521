"""The Python API, for notebooks and scripts. Its names are used from `p2pnode` itself."""
