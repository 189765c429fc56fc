# The servers of ../image_checks.py, from the same base as the proxy's image.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM $BASE
RUN apt-get update && apt-get install -y --no-install-recommends memcached
USER memcache
CMD ["memcached"]
