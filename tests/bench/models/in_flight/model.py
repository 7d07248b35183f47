import asyncio

from shepherd.runner import Model


class Waiter(Model):
    max_in_flight = 64

    async def predict(self, job):
        await asyncio.sleep(0.5)
        return job.text()
