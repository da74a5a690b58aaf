//! Columns, keys and folder levels that no role claims.

use ppe::diagram::{Reader, Reading};

use crate::support::*;

/// Twelve subjects with three diagrams of two points each. `cells` gets the subject and the diagram.
fn table(header: &str, cells: impl Fn(usize, usize) -> String) -> String {
    let row = |row: usize| format!("s{},{},0,{}.5\n", row / 2, cells(row / 6, row / 2), row + 1);
    format!("id,{header},birth,death\n{}", (0..72).map(row).collect::<String>())
}

fn groups(reading: ppe::Result<Reading>) -> usize {
    reading.unwrap().diagrams.groups().map_or(0, |groups| groups.names().len())
}

#[test]
fn subjects_under_any_name_become_the_groups_in_any_task() {
    let tables = [
        table("label,animal", |who, _| format!("{},m{who}", who % 2)),
        table("label,n", |who, slice| format!("{},{who}", slice % 2)),
        table("target,donor", |who, _| format!("{who}.25,d{who}")),
        table("target:dose,origin", |who, slice| format!("{slice}.5,d{who}")),
        table("label,animal,age,slice", |who, slice| {
            format!("{},m{who},{},{}", who % 2, 40 + who / 2, slice % 3)
        }),
    ];
    for file in &tables {
        assert_eq!(groups(read(file)), 12, "{file}");
    }
    assert_noted(&read(&tables[0]).unwrap(), "--columns _=animal");
    assert_eq!(groups(read_with(&columns("_=animal"), &tables[0])), 0);
}

#[test]
fn subjects_are_found_among_keys_and_in_a_file_of_labels() {
    let who: Vec<_> = (0..24).map(|row| row / 2).collect();
    let samples: Vec<_> = who.iter().map(|who| serde_json::json!({"dgm": [[0, 1]], "mouse": who})).collect();
    assert_eq!(groups(read(serde_json::json!(samples).to_string())), 12);
    let batch = serde_json::json!({"X": vec![[[0, 1]]; 24], "mouse": who});
    assert_eq!(groups(read(batch.to_string())), 12);
    let rows: String = (0..36).map(|row| format!("s{row},{},m{}\n", row / 18, row / 3)).collect();
    let labels = folder(&[("labels", format!("id,label,mouse\n{rows}"))]);
    let reading =
        read_with(&Reader::new().labels(labels.path().join("labels")), table("c", |_, _| "1".into()));
    assert_noted(reading.as_ref().unwrap(), "--label-columns _=mouse");
    assert_eq!(groups(reading), 12);
}

#[test]
fn subjects_that_the_groups_would_cut_are_refused() {
    let arms = table("label,group,animal", |who, slice| format!("{},arm{},m{who}", who % 2, slice % 3));
    assert_refused(
        read(&arms),
        &["\"animal\" has 12 values", "--columns group=animal", "--columns _=animal"],
    );
    assert_eq!(groups(read_with(&columns("group=animal"), &arms)), 12);
    assert_eq!(groups(read_with(&columns("_=animal"), &arms)), 3);
    // Whole amounts may be classes, and the column their names.
    let scores = table("y,donor", |who, _| format!("{},d{who}", 3 * who));
    assert_refused(read(scores), &["--columns group=donor"]);
}

#[test]
fn what_tells_no_subjects_apart_needs_no_option() {
    let cases = [
        (table("label,site,scanner", |who, slice| format!("{},c{},x", who % 2, slice % 4)), 0),
        (table("label,digit", |who, _| format!("{who},digit {who}")), 0),
        (table("label,family", |who, _| format!("c{who},f{}", who / 2)), 0),
        (table("label,volume", |who, slice| format!("{},{slice}.5", who % 2)), 0),
        (table("label,patient,age", |who, _| format!("{},p{who},{}", who % 2, 40 + who / 2)), 12),
    ];
    for (file, count) in cases {
        assert_eq!(groups(read(&file)), count, "{file}");
    }
}

/// Two ids with six points each.
fn points_with(name: &str, cell: impl Fn(usize, [usize; 2]) -> String) -> String {
    let point = |row: usize| [row % 2, 2 + row % 6 / 2];
    let row = |row: usize| {
        format!("p{},{},{},{}\n", row / 6, cell(row % 6, point(row)), point(row)[0], point(row)[1])
    };
    format!("patient,{name},birth,death\n{}", (0..12).map(row).collect::<String>())
}

#[test]
fn a_column_that_divides_an_id_must_be_settled() {
    let visits = [
        points_with("t", |row, _| (row / 2).to_string()),
        points_with("t", |row, _| (row % 3 * 6).to_string()),
        points_with("t", |row, _| ["pre", "mid", "post"][row / 2].into()),
    ];
    for file in visits {
        assert_refused(read(&file), &["column \"t\" divides", "id=patient,id=t", "filtration=t", "_=t"]);
        let diagrams = read_with(&columns("id=patient,id=t"), &file).unwrap().diagrams;
        assert_eq!(values(diagrams.groups()), ["p0", "p0", "p0", "p1", "p1", "p1"]);
        assert!(diagrams.id(5).starts_with("p1/") && diagrams.iter().all(|own| own.len() == 2));
        assert_eq!(
            read_with(&columns("filtration=t"), &file).unwrap().diagrams.channel_names().unwrap().len(),
            3
        );
        assert_eq!(read_with(&columns("_=t"), &file).unwrap().diagrams.len(), 2);
    }
    assert_refused(read("who,birth,death\na,0,1\na,0,2\nb,0,3\nb,0,4\n"), &["--columns id=who"]);
    let parts = "a,b,birth,death\nx/y,z,0,1\nx,y/z,0,2\n";
    assert_eq!(read_with(&columns("id=a,id=b"), parts).unwrap().diagrams.len(), 2);
}

#[test]
fn a_visit_is_found_however_late_it_comes() {
    let early: String = (0..5000).map(|row| format!("p{},1,0,{row}.5\n", row / 2)).collect();
    assert_refused(read(format!("id,t,birth,death\n{early}q,1,0,1\nq,2,0,1\n")), &["\"t\" divides"]);
}

#[test]
fn what_belongs_to_single_points_needs_no_option() {
    let files = [
        points_with("x1,y1,x2,y2", |row, _| format!("{0},{1},{1},{0}", row % 2, row % 3)),
        points_with("n", |row, _| row.to_string()),
        points_with("life", |_, [birth, death]| (death - birth).to_string()),
        points_with("kind", |row, _| ["Ord", "Ext+"][row / 3].into()),
        "id,cycle,birth,death\na,[0 1],0,1\na,[0 2],0,2\nb,[0 1],0,1\nb,[1 2],0,2\n".into(),
        "id,kind,birth,death\na,0,0,1\na,0,0,2\na,1,3,1\na,1,4,1\nb,0,0,1\n".into(),
        "id,dim,colour,open,birth,death\na,0,red,no,0,1\na,0,red,no,0,2\na,0,red,yes,0,inf\na,1,blue,no,1,2\nb,0,red,no,0,1\n".into(),
    ];
    for file in files {
        assert_eq!(read(&file).unwrap_or_else(|error| panic!("{file}{error}")).diagrams.len(), 2);
    }
}

#[test]
fn a_folder_level_of_subjects_becomes_the_groups() {
    let files = |path: fn(usize) -> String| {
        (0..36).map(|row| (format!("{}/{row}x.txt", path(row)), "0.5 1.5")).collect::<Vec<_>>()
    };
    let by_subject = files(|row| format!("c{}/p{}", row / 18, row / 3));
    assert_eq!(groups(read_all(&Reader::new(), &by_subject)), 12);
    assert_eq!(groups(read_all(&columns("_=folder2"), &by_subject)), 0);
    assert_eq!(groups(read_all(&Reader::new(), &files(|row| format!("c{}/p{}", row / 9, row / 3 % 3)))), 12);
    assert_eq!(groups(read_all(&Reader::new(), &files(|row| format!("c{}/site{}", row / 18, row % 3)))), 0);
    assert_eq!(groups(read_all(&Reader::new(), &files(|row| format!("class{}", row / 3)))), 0);
    let class_inside =
        read_all(&columns("label=folder2"), &files(|row| format!("p{}/c{}", row / 3, row % 2))).unwrap();
    assert_eq!(class_inside.diagrams.labels().unwrap().names(), ["c0", "c1"]);
    assert_eq!(groups(Ok(class_inside)), 12);
    let batches: Vec<_> = (0..8)
        .map(|who| (format!("c{}/p{who}x.npy", who % 2), npy("2, 1, 2", &[0.0, 1.0, 0.0, 2.0])))
        .collect();
    assert_eq!(groups(read_all(&Reader::new(), &batches)), 8);
}

#[test]
fn folders_of_subjects_are_not_lost_beside_a_file_of_labels() {
    let files: Vec<_> = (0..24).map(|row| (format!("p{}/{row}x.txt", row / 2), "0.5 1.5")).collect();
    let with = |header: &str| {
        let rows: String =
            files.iter().zip(0..).map(|((name, _), row)| format!("{name},{}\n", row / 12)).collect();
        let labels = folder(&[("labels", format!("id,{header}\n{rows}"))]);
        read_all(&Reader::new().labels(labels.path().join("labels")), &files)
    };
    assert_eq!(groups(with("label")), 12);
    assert_refused(with("target:dose"), &["--columns group=folder1"]);
    assert_refused(with("site"), &["labels of its own", "\"site\""]);
}

#[test]
fn a_spare_column_is_never_the_label_of_labelled_data() {
    let labels = folder(&[("labels", "id,covariate:age,site\na,30,Oslo\nb,31,Rome\n")]);
    let reader = Reader::new().labels(labels.path().join("labels"));
    let diagrams = read_with(&reader, "id,label,birth,death\na,x,0,1\nb,y,0,2\n").unwrap().diagrams;
    assert_eq!(
        (values(diagrams.labels()), diagrams.covariates().unwrap().values()),
        (vec!["x", "y"], &[30.0, 31.0][..])
    );
}

#[test]
fn many_whole_numbers_under_target_may_be_amounts() {
    let has_targets = |reader: &Reader, name| {
        read_with(reader, table(name, |who, _| who.to_string())).unwrap().diagrams.targets().is_some()
    };
    assert!(has_targets(&Reader::new(), "target") && has_targets(&Reader::new(), "y"));
    assert!(!has_targets(&Reader::new(), "class") && !has_targets(&columns("label=y"), "y"));
}

#[test]
fn subjects_are_found_beside_many_groups_few_amounts_and_many_slices() {
    let batches = table("target,group,donor", |who, slice| format!("{who}.{slice}5,g{},d{who}", slice % 18));
    assert_refused(read(batches), &["--columns group=donor"]);
    let scores = table("y,donor", |who, _| format!("{},d{}", 20 + 3 * (who % 8), who % 8));
    assert_refused(read(scores), &["--columns group=donor"]);
    let large = |label: fn(usize) -> usize| {
        let rows: String =
            (0..480).map(|row| format!("s{row},c{},m{},0,1\n", label(row), row / 60)).collect();
        groups(read(format!("id,label,place,birth,death\n{rows}")))
    };
    assert_eq!([large(|row| row / 240), large(|row| row % 2)], [8, 0]);
}

#[test]
fn a_count_of_points_is_no_subject() {
    let diagram = |row: usize| format!("s{row},{},0,1\n", 1 + row / 2).repeat(1 + row / 2);
    assert_eq!(groups(read(format!("id,n,birth,death\n{}", (0..24).map(diagram).collect::<String>()))), 0);
}

#[test]
fn subjects_are_found_in_metadata_and_in_other_arrays() {
    let sample = |row: usize| serde_json::json!({"dgm": [[0, 1]], "meta": {"mouse": row / 2}});
    let samples = serde_json::json!((0..24).map(sample).collect::<Vec<_>>()).to_string();
    assert_eq!([groups(read(&samples)), groups(read_with(&columns("_=mouse"), &samples))], [12, 0]);

    let list = |count: u32, per: u32| {
        npy(&format!("{count},"), &(0..count).map(|row| f64::from(row / per)).collect::<Vec<_>>())
    };
    let bars = [0.0, 1.0].repeat(24);
    let own = npz(&[
        ("points", npy("24, 2", &bars)),
        ("channels", list(24, 24)),
        ("offsets", list(25, 1)),
        ("mouse", list(24, 2)),
        ("scales", list(3, 1)),
    ]);
    assert_eq!([groups(read(&own)), groups(read_with(&columns("_=mouse"), &own))], [12, 0]);
    let unnamed = npz(&[("arr_0", npy("24, 1, 2", &bars)), ("arr_1", list(24, 12)), ("arr_2", list(24, 2))]);
    assert_eq!(read(&unnamed).unwrap().diagrams.labels().unwrap().names(), ["0", "1"]);
    assert_eq!(groups(read(&unnamed)), 12);
}

#[test]
fn folders_of_subjects_around_the_classes_are_not_the_labels() {
    let files: Vec<_> =
        (0..36).map(|row| (format!("p{}/c{}/{row}x.txt", row / 3, row / 18), "0.5 1.5")).collect();
    assert_refused(read_all(&Reader::new(), &files), &["--columns label=folder1", "--columns label=folder2"]);
    assert_refused(read_all(&columns("target=folder2,label=folder1"), &files), &["cannot be the target"]);
}

#[test]
fn many_whole_numbers_under_an_unknown_name_in_a_file_of_labels_may_be_amounts() {
    let has_targets = |name| {
        let rows: String = (0..36).map(|row| format!("s{row},{}\n", row / 3)).collect();
        let labels = folder(&[("labels", format!("id,{name}\n{rows}"))]);
        let reader = Reader::new().labels(labels.path().join("labels"));
        read_with(&reader, table("c", |_, _| "1".into())).unwrap().diagrams.targets().is_some()
    };
    assert_eq!([has_targets("age"), has_targets("label")], [true, false]);
}

#[test]
fn crossed_folders_have_two_readings() {
    let path = |row: usize| format!("{}/{}/{row}x.txt", ["oslo", "rome"][row / 6], ["ill", "well"][row % 2]);
    let files: Vec<_> = (0..12).map(|row| (path(row), "0.5 1.5")).collect();
    assert_refused(read_all(&Reader::new(), &files), &["--columns label=folder1", "--columns label=folder2"]);
    for (option, classes) in [("label=folder1", ["oslo", "rome"]), ("label=folder2", ["ill", "well"])] {
        assert_eq!(read_all(&columns(option), &files).unwrap().diagrams.labels().unwrap().names(), classes);
    }
}

#[test]
fn subjects_in_the_names_of_files_become_the_groups() {
    let found = |reader: &Reader, path: fn(usize, usize) -> String| {
        let files: Vec<_> = (0..96).map(|row| (path(row / 8, row % 8) + ".txt", "0.5 1.5")).collect();
        groups(read_all(reader, &files))
    };
    let plain = &Reader::new();
    assert_eq!(found(plain, |who, at| format!("c{}/p{who}_s{at}", who % 2)), 12);
    assert_eq!(found(plain, |who, at| format!("c{}/p{who}s{at}", at % 2)), 12);
    assert_eq!(found(plain, |who, at| format!("slice{at}-p{who:02}")), 12);
    assert_eq!(found(&columns("_=stem1"), |who, at| format!("c{}/p{who}_s{at}", who % 2)), 0);
    assert_eq!(found(&columns("group=stem2,_=stem1"), |who, at| format!("c{}/p{who}_s{at}", who % 2)), 8);
    // Samples that are numbered anew in each class or split.
    assert_eq!(found(plain, |class, at| format!("c{class}/c{class}_{at}")), 0);
    assert_eq!(found(plain, |at, class| format!("c{class}/img_{at}")), 0);
    assert_eq!(found(plain, |at, own| format!("{}_{}", ["ring", "line"][own % 2], 4 * at + own / 2)), 0);
}

#[test]
fn a_visit_is_found_among_shuffled_lone_points_and_beside_empty_cells() {
    let file = |cells: [&str; 4]| {
        let row = |row: usize| format!("p{},{},0,{}.5\n", row % 6, cells[row / 6], row + 10);
        read(format!("id,t,birth,death\n{}", (0..24).map(row).collect::<String>()))
    };
    for cells in [["3", "1", "4", "2"], ["1", "2", "3", "1"], ["", "", "2", "2"]] {
        assert_refused(file(cells), &["\"t\" divides"]);
    }
    for cells in [["1", "2", "3", "4"], ["2", "", "", ""]] {
        assert_eq!(file(cells).unwrap().diagrams.len(), 6);
    }
}

#[test]
fn the_names_of_many_numbered_classes_need_no_option() {
    assert_eq!(groups(read(table("target,species", |who, _| format!("{who},kind {who}")))), 0);
}
