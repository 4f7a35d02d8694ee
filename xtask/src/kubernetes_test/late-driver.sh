# shellcheck shell=bash disable=SC2154 # the libraries set the variables
# The driver is loaded and mounted after the install, as by NVIDIA's operator. reboot.sh goes on from here.

driver=/run/nvidia/driver
daemon_has_driver() { [[ -e /proc/$(pids_of 'cgdev daemon')/root/host/driver/driver/usr ]]; }

# Only NVIDIA's own major is closed before there is a driver to ask, and in the guest nothing has that major.
use_real_major() {
    local path minor
    sed -i -E 's/^ *[0-9]+ (nvidia|nvidiactl)$/195 \1/' "$sysroot/proc/devices"
    for path in "$sysroot"/dev/nvidia{[0-7],ctl} /dev/nvidia[0-7]; do
        minor=$(stat --format %Lr "$path")
        rm "$path"
        mknod --mode 666 "$path" c 195 "$minor"
    done
}

step 'before the driver, every GPU is closed'
use_real_major
mv "$sysroot/proc/driver/nvidia" /var/tmp/proc
mv "$sysroot/sys/bus/pci/drivers/nvidia" /var/tmp/sys
install_chart --set mode=enforce,driverRoot=$driver
{ pod greedy privileged && pod early privileged gpu; } | create
expect greedy "$nothing"
expect early "$nothing"
soon has_event early DeviceUnmapped

step 'once it is there, the pod is admitted'
mv /var/tmp/sys "$sysroot/sys/bus/pci/drivers/nvidia"
mv /var/tmp/proc "$sysroot/proc/driver/nvidia"
expect early "$nothing $(allocated_to early)+fuse"
expect greedy "$nothing"

step "the daemon sees the driver's mount come and go, even if it started in between"
mount --mkdir --types tmpfs driver $driver
mkdir $driver/usr
daemon_has_driver
kubectl delete pods --namespace cgdev --all
soon is_ready
daemon_has_driver
umount $driver
not daemon_has_driver
not grep -q ' tmpfs driver ' /proc/"$(pids_of 'cgdev daemon')"/mountinfo
kubectl delete pod early
