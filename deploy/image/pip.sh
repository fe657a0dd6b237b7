#!/bin/sh
# pip, with the pinned versions, and with the index settings and authorities of the optional build secrets.
set -eu
if [ -s /run/secrets/pip_conf ]; then export PIP_CONFIG_FILE=/run/secrets/pip_conf; fi
if [ -s /run/secrets/ca_bundle ]; then export PIP_CERT=/run/secrets/ca_bundle; fi
export PIP_CONSTRAINT=/src/constraints.txt
exec /opt/svmserve/bin/python -m pip "$@"
