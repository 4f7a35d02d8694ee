#!/bin/bash
# Builds the guest: FOLDER/root.ext4 and FOLDER/vmlinuz. Runs as root, in a mount namespace of its own.
#
# Usage: build-image.sh FOLDER KERNEL_METAPACKAGE
# FOLDER holds the guest's `run-job` and `run-job.service`.
set -euo pipefail

folder=$1
export KERNEL_METAPACKAGE=$2
suite=bookworm
packages=(systemd systemd-sysv dbus runc crun podman busybox-static python3 kmod procps)

# Not under FOLDER: apt downloads as a user who may be unable to enter a home directory.
work=$(mktemp --directory)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
root=$work/root

# Prints the address from which this machine takes the archive with the given label.
mirror() {
    # shellcheck disable=SC2016 # apt fills in the field
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

# With no sources, mmdebstrap falls back on its default mirror.
sources=()
main=$(mirror Debian)
security=$(mirror Debian-Security)
if [[ -n $main ]]; then
    sources+=("deb $main $suite main")
    [[ -z $security ]] || sources+=("deb $security $suite-security main")
fi
apt-config dump Acquire::http Acquire::https Acquire::Check-Date Acquire::Check-Valid-Until >"$work/apt.conf"

# The kernel has NVMe and ext4 built in. It is unpacked, not installed, which spares building an initramfs.
fetch_kernel() {
    export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
    cd "$1/tmp" &&
        apt-cache depends "$KERNEL_METAPACKAGE" | sed -n 's/^ *Depends: \(linux-image-\)/\1/p' |
        xargs apt-get -o APT::Sandbox::User=root download
}

mmdebstrap --mode=root --variant=apt --architectures=amd64 --include="${packages[*]}" \
    --aptopt="$work/apt.conf" \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --customize-hook="$(declare -f fetch_kernel); fetch_kernel \"\$1\"" \
    --skip=cleanup/tmp \
    "$suite" "$root" "${sources[@]}" </dev/null

dpkg-deb --fsys-tarfile "$root"/tmp/linux-image-*.deb | tar --extract --keep-directory-symlink --directory "$root"
rm "$root"/tmp/linux-image-*.deb
chroot "$root" depmod "$(ls "$root/lib/modules")"
mv "$root"/boot/vmlinuz-* "$folder/vmlinuz"

install -m 755 "$folder/run-job" "$root/usr/local/sbin/"
install -m 644 "$folder/run-job.service" "$root/etc/systemd/system/"
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
# An empty machine id has systemd make one at each boot, without going through its first-boot set-up.
: >"$root/etc/machine-id"
# Under emulation every process costs time, and generators run again at each daemon-reload. None of these is of use here.
rm -rf "$root"/etc/systemd/system/*.wants "$root"/lib/systemd/system-generators/*
chroot "$root" systemctl --quiet mask getty.target timers.target modprobe@.service ldconfig.service \
    dev-{hugepages,mqueue}.mount sys-kernel-{debug,tracing}.mount \
    systemd-{binfmt,journal-catalog-update,modules-load,random-seed,remount-fs,sysusers,update-utmp}.service \
    systemd-update-utmp-runlevel.service
chroot "$root" systemctl --quiet enable run-job.service

mke2fs -q -t ext4 -E lazy_itable_init=0,assume_storage_prezeroed=1 -d "$root" "$folder/root.ext4" 4G
chown --reference="$folder" "$folder/root.ext4" "$folder/vmlinuz"
