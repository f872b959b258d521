"""What every layer may use, the pure cores included."""
