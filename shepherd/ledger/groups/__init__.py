"""Groups in the ledger. `cursor` is the heart of it: every commit that changes a group's jobs ends there."""
