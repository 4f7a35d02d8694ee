//! Generates the Rust types of the `.proto` files, with no need of `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["cgdev/v1/checkpoint.proto"], ["proto"])?;
    prost_build::Config::new().btree_map(["."]).boxed(".cgdev.v1.Rule.subject.named").compile_fds(descriptors)?;
    Ok(())
}
