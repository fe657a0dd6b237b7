"""Exit 0 if the server in this container is ready, or with the argument /healthz, if it is alive.

Its port and TLS are read from SVMSERVE_ variables.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

port = int(os.environ.get("SVMSERVE_HTTP_PORT", "8080"))
connection = HTTPConnection("127.0.0.1", port, timeout=3)
if os.environ.get("SVMSERVE_TLS_CERT"):
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The certificate is for the outside name.
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, timeout=3, context=unchecked)
try:
    connection.request("GET", sys.argv[1] if len(sys.argv) > 1 else "/readyz")
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(None if response.status == 200 else response.read().decode())
