#!/bin/sh
# Brings a running mcring.service onto the program now installed, and says how that went.
set -eu

unit=mcring.service
# Tenths of a second. The proxy itself gives up on an upgrade after about 70 s.
patience=800

look() {
    pid=0 state='' status='' changed=''
    while IFS='=' read -r name value; do
        case $name in
        MainPID) pid=$value ;;
        ActiveState) state=$value ;;
        StatusText) status=$value ;;
        StateChangeTimestampMonotonic) changed=$value ;;
        esac
    done <<END
$(systemctl show --property=MainPID,ActiveState,StatusText,StateChangeTimestampMonotonic $unit)
END
}

# A release that has SIGUSR2 keeps it blocked, and any other is killed by it.
has_signal() {
    # Only the last digits, since the whole mask may be too large for the shell.
    mask=$(sed -n 's/^SigBlk:.*\(........\)$/\1/p' "/proc/$pid/status")
    for number in $(seq 31); do
        [ "$(kill -l "$number")" != USR2 ] || break
    done
    [ $((0x${mask:-0} >> (number - 1) & 1)) = 1 ]
}

runs_old_program() {
    readlink "/proc/$pid/exe" | grep -q ' (deleted)$'
}

give_up() {
    echo "mcring: $1" >&2
    echo "mcring: see 'journalctl -u mcring'; to try again, run $0" >&2
    exit 0
}

look
if [ "$pid" = 0 ] || [ "$state" = deactivating ]; then
    exit 0
fi
if ! has_signal; then
    echo "mcring: restarting the service, as the running release cannot be upgraded in place"
    exec deb-systemd-invoke try-restart $unit
fi

signalled=$pid before=$changed
kill -s USR2 "$pid"
for _ in $(seq $patience); do
    look
    [ "$pid" = "$signalled" ] || give_up "the proxy's process ended during the upgrade"
    # The service goes through `reloading`. Until it has, the status is that of an earlier event.
    if [ "$state" = active ] && [ "$changed" != "$before" ]; then
        case $status in
        'upgrade failed'*) give_up "the upgrade failed, and the old program goes on serving" ;;
        esac
        if ! runs_old_program; then
            echo "mcring: upgraded without a restart"
            exit 0
        fi
    fi
    sleep 0.1
done
give_up "the new program has not taken over in time, and the service was not restarted"
