//! `cargo xtask image`: the OCI image that the Helm chart runs, built with no engine and no registry.

mod archive;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::dist::{VERSION, licences};
use crate::workspace::{self, Profile};

/// The packages of the image, each of which has a program of its name.
const PROGRAMS: [&str; 2] = ["cgdev", "cgdev-kubernetes"];
/// NVML is linked with these parts of glibc, and our programs may not be.
const FOR_NVML: [&str; 4] = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
/// The notices of the system's libraries, where Debian and Ubuntu have them.
const SYSTEM_NOTICES: [&str; 3] =
    ["/usr/share/doc/libc6/copyright", "/usr/share/doc/libgcc-s1/copyright", "/usr/share/common-licenses"];

/// What to build.
#[derive(clap::Args)]
pub struct Args {
    /// Pack the debug build, into target/dist-debug, to try the image quickly
    #[arg(long)]
    debug: bool,
    /// What the image is called once it is loaded. Its tag is the version.
    #[arg(long, value_name = "NAME", default_value = DEFAULT_REPOSITORY)]
    repository: String,
    /// Build nothing, and print the licences of the crates in the image
    #[arg(long, exclusive = true)]
    licences: bool,
}

/// The chart's default.
pub const DEFAULT_REPOSITORY: &str = "localhost/cgdev";

/// Builds the image, and prints the path of its archive.
pub fn run(args: Args) -> Result<()> {
    let sh = workspace::shell()?;
    if args.licences {
        print!("{}", licences::of_dependencies(&sh, &PROGRAMS)?);
    } else {
        println!("{}", build(&sh, args.debug, &args.repository)?.display());
    }
    Ok(())
}

/// Builds the programs, and packs them into `target/dist`.
pub fn build(sh: &Shell, debug: bool, repository: &str) -> Result<PathBuf> {
    let (profile, root) = (Profile::debug_if(debug), tempfile::tempdir()?);
    stage(sh, &profile.build_to_pack(sh, &PROGRAMS)?, root.path())?;
    let name = format!("cgdev-{VERSION}-{}-image.tar", std::env::consts::ARCH);
    let path = sh.create_dir(profile.dist_dir())?.join(name);
    archive::pack(sh, root.path(), repository, !debug, &path)?;
    Ok(path)
}

/// Lays out the programs, with the libraries of this machine that they were linked against.
fn stage(sh: &Shell, built: &Path, root: &Path) -> Result<()> {
    let copy = |file: &Path| {
        let staged = root.join(file.strip_prefix("/")?);
        sh.create_dir(staged.with_file_name(""))?;
        anyhow::Ok(cmd!(sh, "cp --recursive --dereference {file} {staged}").quiet().run()?)
    };
    for name in PROGRAMS {
        let (program, staged) = (built.join(name), root.join("usr/bin").join(name));
        cmd!(sh, "install -D --strip {program} {staged}").quiet().run()?;
        let listing = cmd!(sh, "ldd {program}").read()?;
        let libraries = Vec::from_iter(listing.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new));
        let libc = libraries.iter().find(|path| path.ends_with("libc.so.6"));
        let libc = libc.with_context(|| format!("{name} is not linked with glibc, which NVML needs"))?;
        let for_nvml = FOR_NVML.map(|library| libc.with_file_name(library));
        libraries.iter().copied().chain(for_nvml.iter().map(PathBuf::as_path)).try_for_each(copy)?;
    }
    SYSTEM_NOTICES.iter().map(Path::new).filter(|path| path.exists()).try_for_each(copy)?;

    let docs = sh.create_dir(root.join("usr/share/doc/cgdev"))?;
    ["LICENSE-MIT", "LICENSE-APACHE"].iter().try_for_each(|licence| sh.copy_file(licence, &docs))?;
    sh.write_file(docs.join("LICENSE-THIRD-PARTY"), licences::of_dependencies(sh, &PROGRAMS)?)?;
    sh.write_file(root.join("etc/passwd"), "root:x:0:0::/:\nnobody:x:65534:65534::/:\n")?;
    sh.write_file(root.join("etc/group"), "root:x:0:\nnogroup:x:65534:\n")?;
    sh.create_dir(root.join("run"))?;
    // CDI specs are looked for in /var/run/cdi.
    Ok(std::os::unix::fs::symlink("../run", sh.create_dir(root.join("var"))?.join("run"))?)
}
