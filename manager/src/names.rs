//! From names to device numbers.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cgdev_state::{Named, Referent, Subject};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use wildmatch::WildMatch;

use crate::accelerator::{self, DeviceNode, Drivers, GenericResources, Inventory};
use crate::config_file::ConfigFile;
use crate::error::Lift;
use crate::host::Registered;
use crate::{
    Access, Config, Designation, Device, Error, Name, Node, Resolution, Result, Rule, Selector, Text, Verdict,
};

/// The permissions of a node that the host has not made yet. They are the ones that NVIDIA's tools give.
const ON_DEMAND_MODE: u32 = 0o666;

/// Looks names up for one call. Drivers are listed and accelerators discovered at most once, and only if named.
///
/// [`Error::NoDevice`] means that a full look found nothing. Any other error means that the answer is not known.
pub(crate) struct Resolver<'a> {
    config: &'a Config,
    drivers: OnceCell<Vec<Registered>>,
    inventory: OnceCell<Inventory>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(config: &'a Config) -> Self {
        Self { config, drivers: OnceCell::new(), inventory: OnceCell::new() }
    }

    /// The rule for a device, with `rwm` unless it says otherwise. Its referents keep their places.
    pub(crate) fn rule(&self, verdict: Verdict, device: &Device) -> Result<Rule> {
        match device.designation() {
            Designation::Name(name) => self.named_rule(verdict, name, access_of(device), device.is_optional()),
            _ => {
                by_number(verdict, device).ok_or_else(|| Error::invalid(format_args!("{device} is of an unknown form")))
            }
        }
    }

    fn named_rule(&self, verdict: Verdict, name: &Name, access: Access, optional: bool) -> Result<Rule> {
        // `/dev/stdin` and `/proc/PID/root/…` would lead elsewhere next time, and a tenant may choose where.
        if let Name::Path(path) = name
            && self.open_with(Path::new(path), ResolveFlag::RESOLVE_NO_MAGICLINKS).is_err()
            && let Ok((node, _)) = self.node(Path::new(path))
        {
            return Ok(Rule::new(verdict, node, access));
        }
        let (name, resolution, referents) = match self.resolve(name, verdict) {
            Ok((name, referents)) if referents.is_empty() => {
                return Err(Error::invalid(format_args!("{} has no device node: claim it instead", Text(name))));
            }
            Ok((name, referents)) if referents.iter().all(|referent| !referent.access.intersects(access)) => {
                return Err(Error::invalid(format_args!("the spec of {} gives none of `{access}`", Text(name))));
            }
            Ok((name, referents)) => (name, Resolution::Resolved, referents),
            Err(Error::NoDevice(_)) if let Some(letters) = self.misspelt_access(name) => {
                return Err(crate::ParseError::Access(letters.to_owned()).into());
            }
            Err(Error::NoDevice(_)) if optional => (name.clone(), Resolution::Pending, Vec::new()),
            Err(error) => return Err(error),
        };
        let named = Named { name, optional, create_nodes: false, resolution, referents };
        Ok(Subject::Named(Box::new(named)).into_rule(verdict, access))
    }

    /// What follows the last colon of a path that is a node without it, as in `/dev/zero:rx`.
    fn misspelt_access<'n>(&self, name: &'n Name) -> Option<&'n str> {
        let Name::Path(path) = name else { return None };
        let (path, letters) = path.rsplit_once(':').filter(|(_, letters)| letters.chars().all(char::is_alphabetic))?;
        self.node(Path::new(path)).ok().map(|_| letters)
    }

    /// Whether a name that was not found may only be hidden from this process.
    pub(crate) fn may_be_hidden(&self, name: &Name) -> bool {
        let in_dev = matches!(name, Name::Path(path) if path.starts_with("/dev/"));
        in_dev && self.config.sysroot == Path::new("/") && !crate::host::sees_all_nodes()
    }

    /// The devices that a question is about. Those of an accelerator are the ones that `verdict` would touch.
    pub(crate) fn selectors(&self, device: &Device, verdict: Verdict) -> Result<Vec<(Selector, Access)>> {
        let Designation::Name(name) = device.designation() else {
            return Ok(self.rule(verdict, device)?.selectors().collect());
        };
        let parts = self.named_rule(verdict, name, Access::all(), false)?;
        // What was asked in so many words is asked, even where the name would grant less.
        Ok(parts.selectors().map(|(selector, most)| (selector, device.access().unwrap_or(most))).collect())
    }

    /// The name to store, in which an index has become an id, and what it stands for.
    pub(crate) fn resolve(&self, name: &Name, verdict: Verdict) -> Result<(Name, Vec<Referent>)> {
        let referents = match name {
            Name::Path(path) => {
                let (node, mode) = self.node(Path::new(path))?;
                vec![Referent { place: Some((path.clone(), mode)), ..Selector::from(node).into() }]
            }
            Name::Driver(device_type, pattern) => {
                let pattern = WildMatch::new_case_insensitive(pattern);
                let drivers =
                    self.drivers()?.iter().filter(|it| it.device_type == *device_type && pattern.matches(&it.name));
                let mut majors: Vec<_> =
                    drivers.filter_map(|driver| Selector::whole_major(driver.device_type, driver.major).ok()).collect();
                majors.dedup();
                if majors.is_empty() {
                    return Err(Error::NoDevice(format!("{} names no driver in /proc/devices", Text(name))));
                }
                majors.into_iter().map(Into::into).collect()
            }
            Name::Accelerator(name) => {
                let name: accelerator::Name = name.parse().map_err(Error::invalid)?;
                let found = self.inventory()?.resolve(&name).lift()?;
                let nodes = if verdict == Verdict::Allow { found.granted_nodes() } else { found.own_nodes() };
                // Such a deny would take nothing away, and one that is stored keeps the numbers that it had.
                if nodes.is_empty() && verdict == Verdict::Deny {
                    return Err(Error::NoDevice(format!("{} has no device node of its own", found.name)));
                }
                return Ok((Name::Accelerator(found.name.to_string()), self.referents(&nodes, verdict)));
            }
            _ => return Err(Error::invalid(format_args!("{} is of an unknown form", Text(name)))),
        };
        Ok((name.clone(), referents))
    }

    pub(crate) fn referents(&self, nodes: &[DeviceNode], verdict: Verdict) -> Vec<Referent> {
        let referent = |node: &DeviceNode| {
            let mode = self.node(node.host_path.as_ref().unwrap_or(&node.path)).map_or(ON_DEMAND_MODE, |found| found.1);
            // A CDI spec limits what a name grants, not what it takes away.
            let access = if verdict == Verdict::Allow { node.access } else { Access::all() };
            Referent {
                selector: node.node.into(),
                access,
                place: Some((node.path.to_string_lossy().into_owned(), mode)),
            }
        };
        nodes.iter().map(referent).collect()
    }

    /// The device at a path in the sysroot, and the node's permissions.
    pub(crate) fn node(&self, path: &Path) -> Result<(Node, u32)> {
        let metadata = self.open(path)?.metadata().map_err(Error::cannot(format_args!("read {}", path.display())))?;
        let node = Node::from_stat(metadata.mode(), metadata.rdev()).ok_or_else(|| {
            let what = if metadata.is_dir() {
                "a folder"
            } else if metadata.is_file() {
                "a regular file"
            } else {
                "a pipe or socket"
            };
            Error::invalid(format_args!("{} is {what}, not a device node", Text(path.display())))
        })?;
        Ok((node, metadata.mode() & 0o777))
    }

    /// Opens with `O_PATH`, which no driver and no filter sees. Symlinks stay inside the sysroot.
    pub(crate) fn open(&self, path: &Path) -> Result<std::fs::File> {
        self.open_with(path, ResolveFlag::empty())
    }

    fn open_with(&self, path: &Path, resolve: ResolveFlag) -> Result<std::fs::File> {
        let (sysroot, flags) = (&self.config.sysroot, OFlag::O_PATH | OFlag::O_CLOEXEC);
        let opened = if sysroot == Path::new("/") {
            openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(resolve))
        } else {
            let root =
                std::fs::File::open(sysroot).map_err(Error::cannot(format_args!("open {}", sysroot.display())))?;
            // The kernel gives up on `..` whenever anything at all is renamed or mounted meanwhile.
            let how = OpenHow::new().flags(flags).resolve(resolve | ResolveFlag::RESOLVE_IN_ROOT);
            let mut attempts = (0..16).map(|_| openat2(&root, path, how));
            attempts.find(|attempt| !matches!(attempt, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))
        };
        match opened {
            Ok(fd) => Ok(fd.into()),
            Err(Errno::ENOENT | Errno::ENOTDIR) => {
                let within =
                    (sysroot != Path::new("/")).then(|| format!(" in the sysroot {}", Text(sysroot.display())));
                Err(Error::NoDevice(format!("{} does not exist{}", Text(path.display()), within.unwrap_or_default())))
            }
            Err(errno @ (Errno::ELOOP | Errno::ENAMETOOLONG)) => {
                Err(Error::invalid(format_args!("{} is no usable path: {}", Text(path.display()), errno.desc())))
            }
            Err(errno) => Err(Error::cannot(format_args!("look up {}", path.display()))(errno)),
        }
    }

    pub(crate) fn drivers(&self) -> Result<&[Registered]> {
        once(&self.drivers, || Registered::list(&self.config.sysroot)).map(Vec::as_slice)
    }

    /// The inventory, with the drivers read too: renewing a fence needs both, and cannot wait for either under the lock.
    pub(crate) fn for_fence(&self) -> Result<&Inventory> {
        self.drivers().and(self.inventory())
    }

    pub(crate) fn inventory(&self) -> Result<&Inventory> {
        once(&self.inventory, || discover(self.config))
    }

    /// The inventory, if discovery has been done. This is safe to call under the store's lock.
    pub(crate) fn discovered(&self) -> Option<&Inventory> {
        self.inventory.get()
    }
}

/// Looks at the host's accelerators, with the generic resources that the configuration file declares now.
pub(crate) fn discover(config: &Config) -> Result<Inventory> {
    let declared = ConfigFile::read(config)?.map(|file| file.resources()).transpose()?;
    // A file that declares none leaves an embedder's own in place.
    let declared = declared.filter(|resources| *resources != GenericResources::default());
    let drivers = declared.into_iter().fold(config.drivers.clone(), Drivers::with_resources);
    drivers.discover(&config.sysroot).map_err(Error::system)
}

fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|value| cell.get_or_init(|| value)), Ok)
}

/// Says whether the rule makes its nodes in the container. If not, it need not know where they belong.
pub(crate) fn making_nodes(rule: Rule, create_nodes: bool) -> Rule {
    let Some(named) = Subject::of(&rule).named() else { return rule };
    let mut named = Named { create_nodes, ..named.clone() };
    named.referents.iter_mut().filter(|_| !create_nodes).for_each(|referent| referent.place = None);
    Subject::Named(Box::new(named)).into_rule(rule.verdict(), rule.access())
}

/// The rule for a device that is given by number, which needs no look-up.
#[inline]
pub(crate) fn by_number(verdict: Verdict, device: &Device) -> Option<Rule> {
    let Designation::Numbers(selector) = device.designation() else { return None };
    Some(Rule::new(verdict, *selector, access_of(device)))
}

fn access_of(device: &Device) -> Access {
    device.access().unwrap_or(Access::all())
}
