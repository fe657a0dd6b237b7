#!/bin/sh
# Install the package in the folder $1, whose dependencies are there already, and then remove pip.
set -eu
sh pip.sh install --no-deps --no-compile "$1"
sh pip.sh check
sh pip.sh uninstall --yes pip setuptools
site="$(/opt/svmserve/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
cp deploy/image/svmserve_cpu.py "$site"
echo 'import svmserve_cpu' > "$site/svmserve_cpu.pth"
# Caches of compiled code go by the sources' times, which must agree between the images and survive a layer.
find "$site"/svm* -name '*.py' -exec touch -d @1000000000 {} +
/opt/svmserve/bin/python -m compileall -q -f "$site"/svmcore "$site"/svmserve "$site"/svmserve_cpu.py
