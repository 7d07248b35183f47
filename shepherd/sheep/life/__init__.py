"""One sheep: how it loads, parks, wakes and stops its runners."""
