"""Encrypted channels between members, direct or through relays."""
