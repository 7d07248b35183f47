"""Users' objects: small ones go by quick requests, and every failure is told for what it is."""

import secrets
from dataclasses import replace

import pytest

from shepherd.errors import NotFound, TooLarge, Unavailable
from shepherd.storage import open_objects
from shepherd.storage.objects import _AnyBucket


@pytest.fixture
def bucket(minio):
    minio.client.make_bucket(name := f"user-{secrets.token_hex(6)}")
    return f"s3://{name}"


@pytest.mark.parametrize("data", [b"", b"wool"])
async def test_a_small_object_needs_no_blocking_request(s3, bucket, monkeypatch, data):
    monkeypatch.delattr(_AnyBucket, "peek")
    monkeypatch.setattr(_AnyBucket, "put", None)
    url = f"{bucket}/č a+b/100%?#~=&.txt"
    async with open_objects(s3) as objects:
        await objects.write(url, "text/csv", data)
        assert await objects.peek(url, 4, 4) == (len(data), "text/csv", data)
        assert await objects.peek(url, -1, 4) == (len(data), "text/csv", None)
        with pytest.raises(TooLarge):
            await objects.peek(url, 4, -1)
        assert await objects.page(f"{bucket}/č a+b/", "") == (["100%?#~=&.txt"], False)


async def test_a_refusal_is_about_one_object_and_wrong_keys_are_an_outage(s3, bucket):
    async with open_objects(s3) as objects:
        for key, cause in (("gone", "NoSuchKey"), ("a/../b", "part"), ("a//b", "part")):
            with pytest.raises(NotFound, match=cause):
                await objects.peek(f"{bucket}/{key}", 4, 4)
    async with open_objects(replace(s3, access_key=None, secret_key=None)) as objects:
        with pytest.raises(NotFound, match="AccessDenied"):
            await objects.write(f"{bucket}/a", "text/plain", b"wool")
    async with open_objects(replace(s3, secret_key="not-the-key", region="us-east-1")) as objects:
        with pytest.raises(Unavailable, match="secret key is wrong"):
            await objects.peek(f"{bucket}/a", 4, 4)
