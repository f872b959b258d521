"""The proof-of-authority chain: transactions, blocks, contracts and consensus. No network, no clock."""
