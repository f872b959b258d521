"""An owner's tables: reading, snapshots, row identities and the record of rows served."""
