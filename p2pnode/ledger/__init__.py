"""The chain on the network: the asyncio shell around consensus, gossip, sync and joining."""
