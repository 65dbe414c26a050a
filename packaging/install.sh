#!/bin/sh
# The installer for Linux and macOS. Its payload follows the last line. A copy without one stays
# behind as `uninstall`.
#
#   --yes      ask nothing
#   --eyelink  also download SR Research's pylink, under their licence
set -eu

script_lines=@LINES@
place=.local/opt/gazewave
folder="$HOME/$place"
program="$folder/program"
previous="$folder/previous"

asks=yes eyelink=
for word in "$@"; do
    case "$word" in
    --yes) asks= ;;
    --eyelink) eyelink=--eyelink ;;
    *) echo "The options are --yes and --eyelink." >&2 && exit 2 ;;
    esac
done

# A file manager starts this with no terminal, where nobody would see it work.
if [ "$asks" ] && [ ! -t 0 ]; then
    for terminal in "x-terminal-emulator -e" "ptyxis --" "gnome-terminal --" "konsole -e" "xterm -e"; do
        if [ "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ] && command -v "${terminal% *}" >/dev/null; then
            exec $terminal /bin/sh "$(realpath "$0")" "$@"
        fi
    done
    echo "Run this in a terminal, or with --yes." >&2 && exit 2
fi

agrees() {
    printf '%s [y/N] ' "$1" && read -r answer
    case "$answer" in [yY]*) ;; *) return 1 ;; esac
}

# Leaves the last version that was installed to its end, if any.
restore() {
    if [ ! -e "$program/ready" ]; then
        rm -rf "$program"
        if [ -e "$previous/ready" ]; then mv "$previous" "$program"; fi
    fi
    rm -rf "$previous"
}

finish() {
    code=$?
    if [ "${began:-}" ]; then
        restore
        [ "$code" = 0 ] || echo "gazewave was not installed. Any earlier version is as it was." >&2
    fi
    if [ "$asks" ]; then printf 'Press Enter to close. ' && read -r _; fi
    exit "$code"
}
trap finish EXIT
trap 'exit 130' INT TERM HUP

# A session starts new processes from these files for as long as it runs.
case "$(ps -x -ww -o args=)" in *"$HOME/$place/program/"*)
    echo "gazewave is running. Let its session or training end, close it, and try again." >&2
    exit 2
esac

if [ "${0##*/}" = uninstall ]; then
    [ -z "$asks" ] || agrees "Remove gazewave? Your studies stay." || exit 0
    restore
    if [ -e "$program/ready" ]; then
        while IFS= read -r entry; do rm -rf "$entry"; done <"$program/ready"
    fi
    rm -rf "$program" "$folder/downloads" "$folder/uninstall"
    rmdir "$folder" || true
    echo "gazewave is removed."
    exit 0
fi

if [ "$(uname -sm)" != "@SYSTEM@" ]; then
    echo "This installer is for @SYSTEM@, and this computer is $(uname -sm)." >&2 && exit 2
fi
echo "This installs gazewave @VERSION@ in $folder."
echo "It downloads its libraries, which take @SIZE_GB@ GB on the disk."
if [ "$asks" ]; then
    agrees "Go on?" || exit 0
    if [ -z "$eyelink" ] && agrees "Do you use an EyeLink, and accept SR Research's licence for pylink?"; then
        eyelink=--eyelink
    fi
fi

began=yes
restore
if [ -e "$program" ]; then mv "$program" "$previous"; fi
mkdir -p "$program/setup"
tail -n "+$((script_lines + 1))" "$0" | tar -xzf - -C "$program/setup"
# micromamba would list the environment in the user's own home folder.
HOME="$program/setup" "$program/setup/micromamba" create --quiet --yes --offline --no-rc \
    --root-prefix "$program/setup/root" --prefix "$program/python" "$program"/setup/python/*
"$program/python/bin/python" -E -s "$program/setup/finish_install.py" $eyelink
head -n "$script_lines" "$0" >"$folder/uninstall"
chmod +x "$folder/uninstall"
exit 0
