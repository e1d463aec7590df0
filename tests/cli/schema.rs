//! The checked-in JSON Schemas. `interop/editors.rs` puts them to a real validator.

use crate::cli::commands::{files_in, repository, run};

#[tokio::test]
async fn the_checked_in_schemas_are_current() {
    for (command, file) in [
        ("schema", "conf/evenkeel.schema.json"),
        ("schema --backends", "conf/backends.schema.json"),
    ] {
        let printed = run(&command.split(' ').collect::<Vec<_>>()).await;
        let checked_in = std::fs::read_to_string(repository().join(file)).unwrap();
        assert!(printed == (Some(0), checked_in), "run: evenkeel {command} > {file}");
    }
}

#[test]
fn every_example_names_its_schema() {
    for (directory, schema) in
        [("conf", "evenkeel.schema.json"), ("conf/backends", "../backends.schema.json")]
    {
        assert!(repository().join(directory).join(schema).is_file());
        let first_line = format!("# yaml-language-server: $schema={schema}\n");
        for example in files_in(directory, "yaml") {
            let text = std::fs::read_to_string(&example).unwrap();
            assert!(text.starts_with(&first_line), "{} lacks {first_line}", example.display());
        }
    }
}
