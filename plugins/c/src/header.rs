//! Generates `include/tiercoll.h`, and checks that the committed one is current.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let collectives = folder.path().join("collectives.rs");
    std::fs::write(&collectives, crate::collectives::SOURCE).unwrap();
    let builder = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/lib.rs"))
        .with_src(collectives);
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);

    let path = root.join("include/tiercoll.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(&path).unwrap() == header, "run UPDATE_HEADER=1 cargo test -p tiercoll-c");
}
