# shellcheck shell=bash
# Puts this copy of tiercoll on the search paths of bash or zsh:  source PREFIX/share/tiercoll/env.sh

if [ -n "${BASH_VERSION:-}" ]; then
    _tiercoll=${BASH_SOURCE[0]}
elif [ -n "${ZSH_VERSION:-}" ]; then
    eval '_tiercoll=${(%):-%x}'
else
    echo "tiercoll: env.sh needs bash or zsh, as other shells do not tell a script where it is" >&2
    return 1
fi
_tiercoll=$(readlink -f -- "$_tiercoll")
_tiercoll=${_tiercoll%/share/tiercoll/env.sh}
export PATH="$_tiercoll/bin${PATH:+:$PATH}"
export LD_LIBRARY_PATH="$_tiercoll/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export PKG_CONFIG_PATH="$_tiercoll/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
unset _tiercoll
