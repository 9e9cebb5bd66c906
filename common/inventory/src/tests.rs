use std::net::{IpAddr, Ipv4Addr};

use hopscope_model::{Names, agent_node_id};
use ipnet::{IpNet, Ipv4Net};

use super::*;

const CLEAN: &str = "name,node_id,port,prefix,role,tenant
leaf-1,101,,,leaf,
\"uplink, north\",101,3,,,
zürich-2,1002,,,spine,
rack-b,,,10.1.0.0/16,,blue
rack-b,,,2001:db8::/32,,
";

fn read(text: &[u8]) -> Result<Rows, String> {
    let mut reader = Reader::default();
    reader.add("f", text)?;
    reader.finish()
}

fn inventory(text: &str) -> Inventory {
    read(text.as_bytes()).unwrap().into()
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn a_clean_file_names_switches_ports_and_addresses() {
    let names = inventory(CLEAN);
    assert_eq!(
        [names.node(1002), names.node(7), names.port(101, 3)],
        [Some("zürich-2"), None, Some("uplink, north")]
    );
    assert_eq!(
        ["10.1.2.3", "2001:db8::1", "10.2.0.0"].map(|it| names.address(address(it))),
        [Some("rack-b"), Some("rack-b"), None]
    );
    assert_eq!(Vec::from_iter(names.labels(101, Some(3))), [("role", "leaf")]);
    assert_eq!((names.find_node(" LEAF-1"), names.find_port(Some(101), "Uplink, north")), (Ok(101), Ok(3)));
    assert_eq!(names.find_prefixes("rack-b").unwrap().to_string(), "10.1.0.0/16,2001:db8::/32");
    assert_eq!(names.find_prefixes("Tenant = Blue").unwrap().to_string(), "10.1.0.0/16");
    assert!(names.find_node("").is_err() && names.find_prefixes("").is_err());
    assert!(names.find_port(None, "uplink, north").is_err());
}

#[test]
fn a_file_as_people_and_spreadsheets_save_it_reads_as_the_clean_one() {
    let delimited = |delimiter: &str| CLEAN.replace(", ", "\0").replace(',', delimiter).replace('\0', ", ");
    let (header, body) = CLEAN.split_once('\n').unwrap();
    for variant in [
        format!("\u{feff}{CLEAN}"),
        delimited(";"),
        delimited("\t"),
        delimited("|"),
        format!("```csv\n{CLEAN}```\n"),
        delimited(" , "),
        format!("sep=;\r\n{}", delimited(";").replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",,\n,,,,,,,\n\n"),
        CLEAN.replace(header, " Name ,Node ID,PORT,Prefix,\"Role\n\",Tenant"),
        format!("Switch,,,,,\nName of the site: north; exported on Monday\n\n{CLEAN}"),
        format!("{CLEAN}# a note, with, many, commas, in, it, too\n{CLEAN}"),
        format!("{header}\n{}", Vec::from_iter(body.lines().rev()).join("\n")),
        CLEAN.replace(",101,3,", ",Leaf-1,3.0,").replace("1002", "0x3ea").replace(",101,", ",'101,"),
        CLEAN.replace("10.1.0.0/16", "10.1.0.0 - 10.1.255.255").replace("leaf-1", "\u{a0}leaf-1\u{200b}"),
        CLEAN.replace(",spine", ", \"spine\""),
        CLEAN.replace(",,\n", "\n"),
    ] {
        assert_eq!(read(variant.as_bytes()), read(CLEAN.as_bytes()), "{variant}");
    }
}

#[test]
fn the_order_of_columns_makes_no_difference_and_a_further_one_is_a_label() {
    let names = inventory("name,node_id,role,Remarks\na,1,leaf,\"checked\non Monday\"");
    assert_eq!(names, inventory("remarks,role,node_id,name\nchecked\ton Monday,leaf,1,a"));
    assert_eq!(names.label(1, None, "remarks"), Some("checked on Monday"));
    assert!(inventory("name,node_id\n").is_empty());
}

#[test]
fn a_comment_of_several_lines_may_have_commas() {
    let header = "Name,Status,Site,Rack,Role,Node ID,Comments\n";
    let names = inventory(&format!("{header}a,,,,,1,\"Uplinks:\r\n49, 50, 51, 52\"\nb,,,,,2,\n"));
    assert_eq!(
        (names.label(1, None, "comments"), names.node(2)),
        (Some("Uplinks: 49, 50, 51, 52"), Some("b"))
    );
    for rows in ["a,,,,,1,\"open\nb,,,,,2\n", "\"a,,,,,1\nb,,,,,2\n\"c,,,,,3\n"] {
        let error = read(format!("{header}{rows}").as_bytes()).unwrap_err();
        assert!(error.starts_with("f, line 2: a quote opens here"), "{error}");
    }
}

#[test]
fn what_is_wrong_or_could_be_read_two_ways_is_refused_with_its_line() {
    for (row, cause) in [
        ("leaf-9,101", "node 101 has the name `leaf-9` here, but `leaf-1` on line 3"),
        ("leaf-1,101,,,spine", "node 101 has the role `spine` here, but `leaf` on line 3"),
        ("Leaf-1,102", "`Leaf-1` is node 102 here, but node 101 on line 3"),
        ("down,leaf-1,3", "port 3 of node 101 has the name `down` here, but `uplink, north` on line 5"),
        ("rack-c,,,10.1.0.0/16", "10.1.0.0/16 has the name `rack-c` here, but `rack-b` on line 9"),
        ("x,1.000", "node_id: `1.000` is not a whole number"),
        ("x,\"1,002\",1", "node_id: `1,002` is not a whole number"),
        ("x,4294967296", "node_id: `4294967296`"),
        ("x,1,Eth1/1", "port: `Eth1/1`"),
        ("mgmt0,leaf-1,", "only if the row has a port"),
        ("x,,1", "needs its switch's node_id"),
        ("x,1,,10.0.0.0/8", "use two rows"),
        ("x,,,10.0.0.5/24", "could be the host 10.0.0.5 or the subnet 10.0.0.0/24"),
        ("x,,,10.0.0.9-10.0.0.1", "from a lower address"),
        ("x,,,10.0.0", "prefix: `10.0.0`"),
        ("\x1b[32mx\x1b[0m,1", "colour codes"),
        ("#N/A,7,,,spine", "`#N/A` is a spreadsheet's error"),
        ("#REF!,7,,,spine", "`#REF!` is a spreadsheet's error"),
        ("Total: 3", "no node_id and no prefix"),
        ("x,1,,,leaf,Blue, Inc.", "beyond the last heading"),
        ("x,1,,,\"leaf,\ny,2,,,leaf,", "a quote opens here"),
        (&format!("{},1", "é".repeat(201)), "longer than 200"),
    ] {
        let text = format!("{CLEAN}{row}\n").replace('\n', "\r\n\r\n");
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.starts_with("f, line 13: ") && error.contains(cause), "{error}");
    }
    let refusal = |text: &[u8]| read(text).unwrap_err();
    assert!(refusal(b"name,node_id\nz\xfcrich,1").starts_with("f, line 2: it is not UTF-8"));
    assert!(refusal(b"\nname,node_id,Node ID\n").starts_with("f, line 2: two columns"));
    assert!(
        refusal(b"").contains("no row of headings") && refusal(b"leaf-1,101").contains("no row of headings")
    );
    assert!(
        refusal(format!("name,node_id{}", ",x".repeat(255)).as_bytes()).contains("more than 256 columns")
    );
}

#[test]
fn a_switch_is_named_by_its_management_address() {
    let names = inventory(
        "name,node_id,port,Management Address\na,,,192.0.2.7\nb,5,,2001:db8::5/64\nup,192.0.2.7,436207616,\n",
    );
    let [first, second] = ["192.0.2.7", "2001:db8::5"].map(|it| agent_node_id(address(it)));
    assert_eq!((first, agent_node_id(address("::ffff:192.0.2.7")), second >> 27), (0xc000_0207, first, 30));
    assert_eq!(
        [names.node(first), names.node(second), names.port(first, hopscope_model::fold_port(436_207_616))],
        [Some("a"), Some("b"), Some("up")]
    );
    assert_eq!(["192.0.2.7", "a", "2001:db8::5"].map(|it| names.find_node(it).unwrap()), [first, first, 5]);
}

#[test]
fn a_rule_or_a_silence_chooses_a_switch_under_both_of_its_ids_and_no_other() {
    let names = inventory("name,node_id,management_address\na,5,192.0.2.7\n5,6,\n");
    let ids = [5, agent_node_id(address("192.0.2.7")), 6];
    for node in ["a", "5", "192.0.2.7"].map(|it| IdOrName::Name(it.into())) {
        let selector = Selector { node: Some(&node), ..Selector::default() };
        assert_eq!(ids.map(|id| selector.matches(&names, id, None, None)), [true, true, false], "{node}");
    }
    let spaced = NamesConfig { nodes: [("1".into(), "leaf  1".into())].into(), ..NamesConfig::default() };
    assert_eq!(Inventory::from(spaced.rows().unwrap()).find_node("leaf  1"), Ok(1));
}

#[test]
fn nested_prefixes_agree_with_a_search_of_every_row() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let prefix = |rng: &mut fastrand::Rng| {
            IpNet::from(Ipv4Net::new_assert([10, 0, 0, rng.u8(..)].into(), rng.u8(23..=32)).trunc())
        };
        let rows = Rows::from_iter((0..rng.usize(..25)).map(|_| {
            let labels = Vec::from_iter(rng.bool().then(|| ("tenant", rng.u8(..2).to_string())));
            (Subject::Prefix(prefix(&mut rng)), Entry::new("", &labels))
        }));
        let names = Inventory::from(rows);
        let tenant_of = |address: IpAddr| {
            let holding = names.prefixes().filter(|(prefix, _)| prefix.contains(&address));
            holding
                .filter_map(|(prefix, it)| Some((prefix.prefix_len(), it.get("tenant")?)))
                .max()
                .map(|it| it.1)
        };
        let found = names.find_prefixes("tenant=1").ok();
        let all = (0..=255).map(|last| IpAddr::from(Ipv4Addr::new(10, 0, 0, last)));
        for address in all.clone() {
            assert_eq!(names.common_label(address.into(), "tenant"), tenant_of(address));
            assert_eq!(
                found.as_ref().is_some_and(|it| it.contains(&address)),
                tenant_of(address) == Some("1")
            );
        }
        for wide in (0..20).map(|_| prefix(&mut rng)) {
            let common = names.common_label(wide, "tenant");
            assert!(
                common.is_none()
                    || all.clone().filter(|it| wide.contains(it)).all(|it| tenant_of(it) == common)
            );
        }
    }
}

#[test]
fn whatever_is_read_from_a_damaged_file_is_written_as_text_and_reads_back() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..3000 {
        let mut text = CLEAN.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, byte) = (rng.usize(..text.len()), rng.choice(*b",;\t\"'\n\r =#-@0/\x1b\xff").unwrap());
            if rng.bool() { text.insert(at, byte) } else { text[at] = byte }
        }
        let (Ok(rows), mut written) = (read(&text), Vec::new()) else { continue };
        write_csv(&rows, &[], &mut written).unwrap();
        assert!(
            !written.windows(2).any(|pair| b",\n".contains(&pair[0]) && b"=@".contains(&pair[1]))
                || written.contains(&b'"')
        );
        assert!(!written.contains(&0x1b));
        assert_eq!(read(&written), Ok(rows), "{}", text.escape_ascii());
        accepted += 1;
    }
    assert!(accepted > 300, "{accepted}");
}

#[test]
fn a_fault_in_names_gives_its_key() {
    for (section, key, name) in [
        ("nodes", "spine", "a"),
        ("nodes", "4294967296", "a"),
        ("nodes", "2", " "),
        ("nodes", "2", "a\nb"),
        ("nodes", "2", &"é".repeat(201)),
        ("nodes", "1", "twice"),
        ("ports", "1", "a"),
        ("ports", "1:65536", "a"),
    ] {
        let mut config =
            NamesConfig { nodes: [("01".into(), "é".repeat(200))].into(), ..NamesConfig::default() };
        if section == "nodes" { &mut config.nodes } else { &mut config.ports }
            .insert(key.into(), name.into());
        assert!(config.rows().unwrap_err().starts_with(&format!("names.{section}.{key}:")));
    }
}
