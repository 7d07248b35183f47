# A Shepherd node. From the top of the repository:
#
#   docker build -f config/docker/Dockerfile -t shepherd .
#
# BASE is any image with glibc, useradd, and Python 3.11+ with pip.
ARG BASE=python:3.12-slim
FROM ${BASE}

ARG PIP_INDEX_URL
ARG PIP_TRUSTED_HOST
COPY pyproject.toml requirements.lock README.md /usr/src/shepherd/
COPY shepherd /usr/src/shepherd/shepherd
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check \
        -c /usr/src/shepherd/requirements.lock '/usr/src/shepherd[kubernetes]' \
    && useradd --uid 10001 --home-dir /var/lib/shepherd --no-create-home shepherd \
    && install -d -o shepherd -g shepherd -m 700 /var/lib/shepherd /var/tmp/shepherd

# Runners' containers mount folders from the data root and from TMPDIR, so both must be volumes.
ENV TMPDIR=/var/tmp/shepherd
VOLUME /var/lib/shepherd /var/tmp/shepherd
WORKDIR /var/lib/shepherd
USER shepherd

EXPOSE 5000
HEALTHCHECK --interval=10s --start-period=90s CMD ["python3", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 5000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["shepherd"]
CMD ["serve", "-c", "/etc/shepherd/shepherd.yaml"]
