"""The protocols that standard clients speak, as adapters: each request becomes an ordinary job."""
