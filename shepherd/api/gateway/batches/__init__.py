"""OpenAI's Files and Batches, as an adapter: a batch is a group, and its lines are that group's items."""
