#!/usr/bin/env bash
# Runs `verify` and tests/platforms on another platform: aarch64, windows, oldest or newest.
# It needs x86-64 Linux, micromamba and pip. Each environment is made once, in build/platforms.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=${1:?expected a platform: aarch64, windows, oldest or newest}
home=$PWD/build/platforms/$platform

need() {
    command -v "$1" >/dev/null || { echo "expected $1 on the PATH; install $2" >&2; exit 1; }
}

conda() {
    rm -rf "$home"
    micromamba create --quiet --yes --prefix "$home" --channel conda-forge "$@"
}

# Into the folder $1, for a Python that this machine cannot run by itself.
foreign_wheels() {
    "${PYTHON:-python3}" -m pip install --quiet --no-compile --only-binary=:all: \
        --python-version 3.12 --target "$@" numpy llvmlite pytest colorama
}

own_wheels() {
    "$home/bin/python" -m pip install --quiet --no-compile --only-binary=:all: "$@" pytest
}

need micromamba micromamba
# Settings for this machine's BLAS would stop another's from loading.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
export PYTHONPATH=src LANEWISE_CACHE_DIR=build/platforms/$platform/cache

case $platform in
aarch64)
    need qemu-aarch64 "Debian's qemu-user"
    create() {
        CONDA_OVERRIDE_GLIBC=2.28 conda --platform linux-aarch64 python=3.12 sysroot_linux-aarch64=2.28
        foreign_wheels "$home/lib/python3.12/site-packages" \
            --platform=manylinux{_2_28,_2_27,2014}_aarch64
    }
    python() {
        qemu-aarch64 -cpu "${cpu:-neoverse-n1}" -L "$home/aarch64-conda-linux-gnu/sysroot" \
            -E LD_LIBRARY_PATH="$home/lib" "$home/bin/python3.12" "$@"
    }
    ;;
windows)
    need wine "Debian's wine and wine64"
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEPATH="Z:$home;Z:$home/Library/bin"
    # Microsoft's C library, since NumPy calls functions that Wine's lacks, and no dialogs.
    export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe="
    create() {
        conda --platform win-64 python=3.12
        foreign_wheels "$home/Lib/site-packages" --platform win_amd64
        # Wine 8 cannot load it, and Python does without.
        rm "$home/DLLs/_wmi.pyd"
        wine winecfg -v win10 </dev/null 2>&1 | cat
    }
    # Under Wine, Python starts only if its streams are pipes.
    python() { wine "$home/python.exe" "$@" </dev/null 2>&1 | cat; }
    ;;
oldest)
    create() { conda python=3.11 pip; own_wheels numpy==2.0.0 llvmlite==0.45.0; }
    python() { "$home/bin/python" "$@"; }
    ;;
newest)
    create() { conda "python>=3.14" pip; own_wheels numpy llvmlite; }
    python() { "$home/bin/python" "$@"; }
    ;;
*)
    echo "expected aarch64, windows, oldest or newest, got $platform" >&2
    exit 1
    ;;
esac

if [ ! -e "$home/ready" ]; then
    create
    touch "$home/ready"
fi
rm -rf "$LANEWISE_CACHE_DIR"
echo "== $platform"
python -m lanewise info
status=0
python -m lanewise verify || status=1
pytest=(-m pytest -q --noconftest -p no:cacheprovider)
python "${pytest[@]}" tests/platforms/test_numpy_alone.py || status=1
if [ "$platform" = aarch64 ]; then
    # Here the objects for Apple Silicon can run, on a processor with their newer instructions.
    cpu=max,pauth=off,sve=off python "${pytest[@]}" tests/platforms/test_macos_objects.py || status=1
fi
exit $status
