"""The map of a large network."""

import re

import pytest
from browser import card, title
from harness import LOCAL, run
from packets import Flow, Hop, capture_of, report
from playwright.sync_api import expect


def groups(page):
    return page.locator(".map a.box")


def test_1000_switches_without_an_inventory_stand_in_their_tiers_and_pods(start, visit, tmp_path):
    run("fabric", "--scenario", "large", "--write", tmp_path / "large.pcap", "--duration", "4500ms")
    appliance = start("open", tmp_path / "large.pcap", *LOCAL[:2])
    (incident,) = appliance.get("/api/v1/incidents")["items"]
    page = visit(appliance)
    nodes = page.locator(".map .node")
    expect(nodes).to_have_count(1000)
    expect(groups(page)).to_have_count(24)
    heights = nodes.evaluate_all("all => all.map(it => [Number(it.ariaLabel.slice(5)), it.getBBox().y])")
    cores = [y for node, y in heights if node > 9000]
    assert len(cores) == 40 and max(cores) < min(y for node, y in heights if node < 9000)
    expect(page.locator(".map .node.congested")).to_have_attribute(
        "aria-label", f"node {incident['node_id']}"
    )

    pod = incident["node_id"] // 100
    page.locator(".chips").get_by_role("link", name=f"Pod of node {pod}01").press("Enter")
    expect(nodes).to_have_count(80)
    shown = {int(text) for text in nodes.locator("text").all_text_contents()}
    assert {node // 100 for node in shown} == {pod, 90}
    page.go_back()
    page.get_by_label("Find on the map").fill("9040")
    expect(page.locator(".map .node.found")).to_have_attribute("aria-label", "node 9040")
    width = nodes.first.bounding_box()["width"]
    page.get_by_role("link", name="Zoom in").click()
    page.reload()
    assert page.locator(".map .node.found").bounding_box()["width"] > width

    flow = next(it for it in appliance.get("/api/v1/flows")["items"] if len(it["path"]) == 5)
    page.get_by_label("Search").fill(
        "proto{protocol} {src_ip}:{src_port} > {dst_ip}:{dst_port}".format(**flow["flow"])
    )
    page.keyboard.press("Enter")
    expect(title(page)).to_contain_text("→")
    expect(card(page, "On the map").locator("path.step")).to_have_count(4)
    assert sorted(map(int, page.locator(".on-path text").all_text_contents())) == sorted(flow["path"])


@pytest.mark.parametrize("has_inventory", [False, True])
def test_the_inventory_names_the_groups_and_a_host_on_a_core_does_not_join_them(
    start, visit, tmp_path, has_inventory
):
    paths = [
        [leaf, leaf // 10, 99, other // 10, other]
        for leaf in (10, 11, 20)
        for other in (21, 30, 31)
        if leaf // 10 != other // 10
    ]
    reports = [
        report(Flow(src_port=at), [Hop(node, (path + [0])[hop + 1]) for hop, node in enumerate(path)])
        for at, path in enumerate([*paths, [10, 1, 99]])
    ]
    rows = [
        f"sw{node},{node},{'west' if str(node)[0] == '1' else 'east'}\n"
        for node in (1, 2, 3, 10, 11, 20, 21, 30, 31)
    ]
    (tmp_path / "inventory.csv").write_text("name,node_id,pod\n" + "".join(rows))
    flags = ["--set", f"inventory.file={tmp_path / 'inventory.csv'}"] * has_inventory
    page = visit(start("open", capture_of(tmp_path / "pods.pcap", reports), *LOCAL[:2], *flags))
    expected = ["Pod east", "Pod west"] if has_inventory else [f"Pod of node {leaf}" for leaf in (10, 20, 30)]
    expect(page.locator(".map text.title")).to_have_text(expected)
    if has_inventory:
        page.get_by_label("Group the map").select_option("links")
        expect(page.locator(".map text.title")).to_have_text([re.compile("Pod of sw[123]0")] * 3)
