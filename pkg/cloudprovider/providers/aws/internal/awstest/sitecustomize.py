"""Python runs this before moto_server. It changes none of moto's answers."""

import functools
import gc
import logging
import os
import socket


def refuse(*args, **kwargs):
    raise OSError("moto may not open connections")


# The server only ever accepts.
socket.socket.connect = socket.socket.connect_ex = socket.socket.sendto = refuse
socket.getfqdn = lambda name="": name

# The user's own AWS settings are none of its business.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

# The collector would otherwise walk moto's large tables again and again.
gc.disable()

import moto.backends
import moto.core.responses
import moto.core.utils
import moto.ec2.models
import werkzeug.serving

moto.core.utils.get_service_model("ec2")
gc.freeze()
gc.enable()

# Most of a small call goes on these two, whose results never change.
modules = frozenset(moto.backends.list_of_moto_modules())
moto.backends.list_of_moto_modules = lambda: modules
moto.core.responses.method_names_from_class = functools.cache(moto.core.responses.method_names_from_class)

logging.getLogger("werkzeug").setLevel(logging.ERROR)
# This tells the server from another that took its port.
werkzeug.serving.WSGIRequestHandler.version_string = lambda self: os.environ["AWSTEST_SERVER"]
