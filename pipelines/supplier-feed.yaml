# A German wholesaler's whole list. Try it: importer run supplier-feed
source: ../sample_data/supplier-feed.csv
table: articles
key: [sku]
mode: sync
decimal: ","
date_format: "%d.%m.%Y"
where: art <> 'Muster'            # Free samples are not for sale.
ignore: [Art, Interne Notiz]
newer: changed_on                 # An old list does not take back a later change.
columns:
  sku: {from: Artikelnummer}
  name: {from: Bezeichnung}
  brand: {from: Marke}
  grams: {from: Inhalt, extract: '^([\d.,]+) g$', type: "decimal(8,1)"}
  price: {from: Preis, type: "decimal(8,2)", check: price > 0}
  stock: {from: Bestand, empty: keep, default: 0}
  available: {from: Lieferbar, map: {J: true, N: false}}
  changed_on: {from: Geändert am}
  state: {default: new}           # The shop's own column, which the supplier never changes.
