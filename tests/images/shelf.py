"""Puts made-up images into a real registry, and reads them back, with no engine and none of our code."""

import hashlib
import json
import random

import requests

IMAGE, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Shelf:
    def __init__(self, registry, prefix=""):
        self.registry = registry
        self._api = f"{registry.settings.url}/v2/{prefix}"
        self._login = (registry.settings.username, registry.settings.password)

    def call(self, method, path, **options):
        url = path if "://" in path else self._api + path
        return requests.request(method, url, auth=self._login, timeout=60, **options)

    def put_image(self, model, tag=None, layers=()):
        """Return its descriptor. The image has those layers, and a new one of 1000 bytes."""
        config = self._put_blob(model, b"{}", "application/vnd.oci.image.config.v1+json")
        contents = [*layers, random.randbytes(1000)]
        parts = [self._put_blob(model, each, "application/vnd.oci.image.layer.v1.tar") for each in contents]
        return self._put_manifest(model, tag, IMAGE, {"config": config, "layers": parts})

    def put_index(self, model, tag, layers=()):
        images = [
            {**self.put_image(model, layers=layers), "platform": {"os": "linux", "architecture": kind}}
            for kind in ("amd64", "arm64")
        ]
        return self._put_manifest(model, tag, INDEX, {"manifests": images})

    def read(self, model, name):
        """Every byte of an image or index, by digest; None if it is not there."""
        reply = self.call("GET", f"{model}/manifests/{name}", headers={"Accept": f"{IMAGE}, {INDEX}"})
        if reply.status_code == 404:
            return None
        found, document = {digest_of(reply.content): reply.content}, reply.json()
        for child in document.get("manifests", ()):
            found |= self.read(model, child["digest"])
        for part in [document["config"], *document["layers"]] if "layers" in document else ():
            found[part["digest"]] = self.call("GET", f"{model}/blobs/{part['digest']}").content
            assert digest_of(found[part["digest"]]) == part["digest"]
        return found

    def digest(self, model, tag):
        accepted = f"{IMAGE}, application/vnd.docker.distribution.manifest.v2+json"
        return digest_of(self.call("GET", f"{model}/manifests/{tag}", headers={"Accept": accepted}).content)

    def tags(self, model):
        return sorted(self.call("GET", f"{model}/tags/list").json().get("tags") or ())

    def blob_file(self, content):
        name = digest_of(content).removeprefix("sha256:")
        return self.registry.folder / f"data/docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"

    def _put_blob(self, model, content, media_type):
        upload = self.call("POST", f"{model}/blobs/uploads/").headers["Location"]
        self.call("PUT", upload, params={"digest": digest_of(content)}, data=content).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _put_manifest(self, model, tag, media_type, fields):
        # Spaced oddly, so that a copy that wrote it anew would change its digest.
        body = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}, indent=5).encode()
        path = f"{model}/manifests/{tag or digest_of(body)}"
        self.call("PUT", path, data=body, headers={"Content-Type": media_type}).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(body), "size": len(body)}
