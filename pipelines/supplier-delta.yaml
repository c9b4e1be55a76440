# The changes since the list that supplier-feed loads. Try it next: importer run supplier-delta
source: ../sample_data/supplier-delta.csv
table: articles
key: [sku]
decimal: ","
date_format: "%d.%m.%Y"
where: art <> 'Muster'            # Free samples are not for sale.
ignore: [Art, Interne Notiz]
delete_when: aktion = 'Löschung'
newer: changed_on                 # A late row does not take back a newer one.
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
