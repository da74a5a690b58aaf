//! Targets and covariates, in the native file and in tables.

use ppe::Diagrams;
use ppe::diagram::Variables;

use crate::support::{assert_refused, fixture};

fn variables(names: &[&str], values: &[f64]) -> Variables {
    Variables::new(names, values.into()).unwrap()
}

fn data() -> Diagrams {
    let data =
        Diagrams::from_diagrams([vec![(0, 0.0, 1.0), (1, 0.5, 2.0)], vec![], vec![(0, 0.0, 3.0)]]).unwrap();
    let data =
        data.with_ids(["a", "b", "c"]).unwrap().with_targets(variables(&["=log, P"], &[0.1, -2e-9, 3.0]));
    data.unwrap().with_covariates(variables(&["id", "âge"], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])).unwrap()
}

#[test]
fn they_survive_the_native_file_and_a_subset() {
    let folder = tempfile::tempdir().unwrap();
    data().save(folder.path().join("data")).unwrap();
    assert_eq!(Diagrams::load(folder.path().join("data")).unwrap(), data());
    assert_eq!(data().subset(&[2, 0]).unwrap().covariates().unwrap().values(), [5.0, 6.0, 1.0, 2.0]);
    assert_eq!(data().summary().covariates[1].range, Some([2.0, 6.0]));
}

#[test]
fn numpy_may_write_a_list_or_a_matrix_in_either_order() {
    let read = Diagrams::load(fixture("numpy_variables.npz")).unwrap();
    assert_eq!(read.targets(), Some(&variables(&["0"], &[0.5, 1.5, 2.5])));
    assert_eq!(read.covariates(), Some(&variables(&["age", "dose"], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])));
}

#[test]
fn unsound_numbers_are_refused() {
    assert_refused(
        data().with_covariates(variables(&["a", "b"], &[0.0, 1.0, 2.0, f64::NAN, 4.0, 5.0])),
        "diagram 1 (counting from 0): \"b\" is NaN",
    );
    assert_refused(Variables::new(["a"], vec![f64::INFINITY]), "is inf");
    assert_refused(Variables::new(["a", "a"], vec![]), "two columns are named");
    assert_refused(Variables::new(["a", "b"], vec![0.0]), "rows of 2");
    assert_refused(Variables::new(0..usize::MAX, vec![]), "too many columns");
    assert_refused(data().with_targets(variables(&["a"], &[0.0])), "`targets` has 1 entries for 3");
}

#[cfg(feature = "readers")]
mod tables {
    use std::fs;

    use ppe::diagram::Reader;

    use super::*;
    use crate::support::read_bytes;

    const POINTS: &str = "id,birth,death\na,0,1\nb,0,2\n";

    fn read(text: &str, columns: &str) -> ppe::Result<Diagrams> {
        let reader =
            Reader::new().columns(if columns.is_empty() { Default::default() } else { columns.parse()? });
        read_bytes(text.as_bytes(), |path| Ok(reader.read(&[path])?.diagrams))
    }

    fn joined(table: &str, columns: &str) -> ppe::Result<Diagrams> {
        read_bytes(table.as_bytes(), |labels| {
            let columns = if columns.is_empty() { Default::default() } else { columns.parse()? };
            let reader = Reader::new().labels(labels).label_columns(columns);
            read_bytes(POINTS.as_bytes(), |path| Ok(reader.read(&[path])?.diagrams))
        })
    }

    #[test]
    fn they_survive_the_long_table_and_a_merge() {
        let folder = tempfile::tempdir().unwrap();
        let [whole, first, rest] = ["whole.csv", "1.npz", "2.csv"].map(|name| folder.path().join(name));
        data().save_csv(&whole).unwrap();
        assert_eq!(
            Reader::new().read(&[&whole]).unwrap().diagrams,
            data(),
            "{:?}",
            fs::read_to_string(&whole)
        );
        data().subset(&[0]).unwrap().save(&first).unwrap();
        data().subset(&[1, 2]).unwrap().save_csv(&rest).unwrap();
        let merged = Reader::new().read(&[first, rest]).unwrap().diagrams;
        assert_eq!((merged.targets(), merged.covariates()), (data().targets(), data().covariates()));
    }

    #[test]
    fn any_number_of_columns_or_keys_can_be_named() {
        let named = "target=y,covariate=age,covariate=dose";
        for read in [
            read("id,y,age,dose,birth,death\na,0.5,60,1,0,1\nb,1.5,70,2,0,2\na,,,1,0,3\n", named),
            read(
                "id;target:y;covariate:age;covariate:dose;birth;death\na;0,5;60;1;0;1\nb;1,5;70;2;0;2\n",
                "",
            ),
            read(
                r#"{"diagrams": [[[0, 1]], [[0, 2]]], "y": [0.5, 1.5], "age": [60, 70], "dose": [1, 2]}"#,
                named,
            ),
            read(
                r#"[{"dgm": [[0, 1]], "y": 0.5, "age": 60, "dose": 1}, {"dgm": [[0, 2]], "y": 1.5, "age": 70, "dose": 2}]"#,
                named,
            ),
            joined("id,age,y,note,dose\nb,70,1.5,x,2\na,60,0.5,z,1\n", named),
        ] {
            let read = read.unwrap();
            assert_eq!((read.targets(), read.labels()), (Some(&variables(&["y"], &[0.5, 1.5])), None));
            assert_eq!(read.covariates(), Some(&variables(&["age", "dose"], &[60.0, 1.0, 70.0, 2.0])));
        }
        let unnamed = read("a,7,8,0,1\nb,9,10,0,2\n", "id,target,target,birth,death").unwrap();
        assert_eq!(unnamed.targets(), Some(&variables(&["0", "1"], &[7.0, 8.0, 9.0, 10.0])));
    }

    #[test]
    fn only_the_exact_header_gives_weights() {
        for (header, is_weight) in [
            ("sample_weight", true),
            ("sample_weights", true),
            ("Sample Weight", false),
            ("sample_weight (g)", false),
        ] {
            let json = |id, weight| {
                format!(r#"{{"id": "{id}", "{header}": {weight}, "diagram": [[0, 1], [0, 2]]}}"#)
            };
            for found in [
                read(&format!("id,{header},birth,death\na,3,0,1\nb,4,0,2\n"), ""),
                read(&format!("[{}, {}]", json("a", 3), json("b", 4)), ""),
                joined(&format!("id,y,{header}\na,1,3\nb,2,4\n"), "target=y"),
            ] {
                assert_eq!(found.unwrap().weights(), is_weight.then_some(&[3.0, 4.0][..]), "{header}");
            }
        }
    }

    #[test]
    fn columns_of_flags_are_labels_and_a_stray_cell_among_them_is_named() {
        let several = joined("id,one,two\na,1,\nb,0,true\n", "").unwrap();
        assert_eq!(several.targets(), Some(&variables(&["one", "two"], &[1.0, f64::NAN, 0.0, 1.0])));
        let lone = joined("id,assay\na,1\nb,\n", "").unwrap();
        assert_eq!(lone.targets(), Some(&variables(&["assay"], &[1.0, f64::NAN])));
        assert_eq!(ppe::task::Task::of(&lone).unwrap(), ppe::task::Task::Multilabel);
        assert!(joined("id,assay\na,1\nb,0\n", "").unwrap().labels().is_some());
        let stray = joined("id,one,two,three\na,1,0,1\nb,0,unclear,\n", "");
        assert_refused(stray, "row 2: the label \"two\" is \"unclear\"");
    }

    #[test]
    fn missing_unclear_and_conflicting_values_are_refused() {
        let age =
            |a: &str, b: &str| read(&format!("id,age,birth,death\na,{a},0,1\na,{b},0,2\n"), "covariate=age");
        assert_refused(age("1", "2"), "the covariate \"age\" is both 1 and 2");
        assert_refused(age("NA", ""), "diagram \"a\" has no value of the covariate \"age\"");
        assert_refused(age("old", "old"), "is \"old\", which is not a number");
        assert_refused(age("inf", "inf"), "is inf");
        let with_gap = joined("id,y\na,1\nb,\n", "target=y").unwrap();
        assert_eq!(with_gap.targets(), Some(&variables(&["y"], &[1.0, f64::NAN])));
        assert_refused(joined("id,y,w\na,1,\nb,2,1\n", "target=y,weight=w"), "\"a\" has no sample_weight");
        assert_refused(joined("id,y\na,\"1,234\"\nb,2\n", "target=y"), "could be a decimal mark");
    }
}
